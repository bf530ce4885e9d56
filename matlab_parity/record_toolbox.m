function record_toolbox(file)
% Record MATLAB's own rica and sparsefilt in FILE, for compare.py.
% It needs the Statistics and Machine Learning Toolbox.
inputs = objectives();
X = inputs.X;
start = {'InitialTransformWeights', inputs.V, 'IterationLimit', 5};
signed = {'Lambda', 0.7, 'NonGaussianityIndicator', inputs.signs'};
calls = {
    'sparsefilt', {}
    'sparsefilt', {'Lambda', 0.3, 'Standardize', true}
    'rica', {}
    'rica', {'Standardize', true}
    'rica', [signed, {'ContrastFcn', 'logcosh'}]
    'rica', [signed, {'ContrastFcn', 'exp'}]
    'rica', [signed, {'ContrastFcn', 'sqrt'}]
};
runs = cell(size(calls, 1), 1);
for k = 1:numel(runs)
    options = [start, calls{k, 2}];
    Mdl = feval(calls{k, 1}, X, size(inputs.V, 2), options{:});
    runs{k} = struct('name', calls{k, 1}, 'options', {options}, ...
        'Objective', Mdl.FitInfo.Objective, 'TransformWeights', Mdl.TransformWeights, ...
        'Mu', Mdl.Mu, 'Sigma', Mdl.Sigma, 'features', transform(Mdl, X));
end
producer = version();
save(file, '-v7', 'X', 'runs', 'producer');
end
