function out = objectives()
% Sparse filtering and RICA, with one observation per row, and the course's softICACost.
X = 2 * generate_values(15, 4, 300) + 0.5;
V = generate_values(4, 6, 500);
signs = [1 -1 1 1 -1 1];
out = struct('X', X, 'V', V, 'signs', signs);

soft = @(Z) sqrt(Z.^2 + 1e-8);
unit = @(A, dim, e) A ./ sqrt(sum(A.^2, dim) + e);
total = @(A) sum(A(:));
features = @(W) unit(unit(soft(X * W), 1, 1e-8), 2, 1e-8);
out.features = features(V);
h.sparse = @(W) total(features(W)) + 0.3 * total(W.^2);

rica = @(W, g) (0.7 * total((X * W * W.' - X).^2) + total(signs .* g(X * W))) / size(X, 1);
h.logcosh = @(V) rica(unit(V, 1, 1e-8), @(Z) log(cosh(2 * Z)) / 2);
h.exp = @(V) rica(unit(V, 1, 1e-8), @(Z) -exp(-Z.^2 / 2));
h.sqrt = @(V) rica(unit(V, 1, 1e-8), soft);

% The course keeps examples in columns and filters in rows.
x = X.';
course = @(W) 0.05 * total(sqrt((W * x).^2 + 1e-2)) + total((W.' * W * x - x).^2) / 2;
h.course = @(V) course(unit(V.', 2, 1e-5));
out.rowscaled = unit(V, 2, 1e-5) / 3;
h.rowscaled = @(V) total(sin(unit(V, 2, 1e-5) / 3));

names = fieldnames(h);
for k = 1:numel(names)
    f = h.(names{k});
    out.([names{k} '_value']) = f(V);
    out.([names{k} '_gradient']) = complex_step(f, V);
end
end
