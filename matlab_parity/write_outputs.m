function write_outputs(directory)
% Save the inputs and results of each set of formulas in DIRECTORY.
names = {'pca_lines', 'lda_steps', 'objectives'};
for k = 1:numel(names)
    out = feval(names{k});
    save(fullfile(directory, [names{k} '.mat']), '-v7', '-struct', 'out');
end
end
