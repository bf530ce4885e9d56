function out = lda_steps()
% Reduced-rank LDA of K = 4 classes of unequal size, with one observation per row.
K = 4;
y = [1:K, 1:K, 1:K, 1:K, 1 1 1 2]';
centres = generate_values(K, 5, 200);
X = generate_values(numel(y), 5, 40) + centres(y, :);
means = zeros(K, 5);
for c = 1:K
    means(c, :) = mean(X(y == c, :), 1);
end
sigma = (X - means(y, :))' * (X - means(y, :)) / (numel(y) - K);
[U, D, ~] = svd(sigma);
sphere = diag(1 ./ sqrt(diag(D))) * normalize_signs(U)';
between = (means - mean(means, 1))' * (means - mean(means, 1)) / K;
[V, ~, ~] = svd(sphere * between * sphere');
out = struct('X', X, 'y', y, 'means', means, 'sigma', sigma, 'sphere', sphere, 'between', between);
out.reduced = normalize_signs(sphere' * V(:, 1:2))';
shrunk = 0.7 * sigma + 0.3 * diag(diag(sigma));
density = zeros(numel(y), K);
for c = 1:K
    centered = X - means(c, :);
    density(:, c) = mean(y == c) * exp(-sum((centered / shrunk) .* centered, 2) / 2);
end
out.shrunk = shrunk;
out.posterior = density ./ sum(density, 2);
end
