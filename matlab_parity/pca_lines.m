function out = pca_lines()
% PCA and whitening, with one example per column.
raw = diag(1:5) * generate_values(5, 12, 0) + 2;
k = 2;
epsilon = 1e-5;
x = raw - repmat(mean(raw, 1), size(raw, 1), 1);
sigma = x * x' / size(x, 2);
[U, S, ~] = svd(sigma);
U = normalize_signs(U);
lambda = diag(S);
out = struct('raw', raw, 'x', x, 'sigma', sigma, 'U', U, 'S', lambda);
out.xRot = U' * x;
out.xTilde = U(:, 1:k)' * x;
out.xHat = U(:, 1:k) * out.xTilde;
out.retained = sum(lambda(1:k)) / sum(lambda);
out.k90 = find(cumsum(lambda) / sum(lambda) >= 0.9, 1);
out.xPCAwhite = diag(1 ./ sqrt(lambda + epsilon)) * U' * x;
out.xZCAwhite = U * diag(1 ./ sqrt(lambda + epsilon)) * U' * x;
[U, S, ~] = svd(raw * raw' / size(raw, 2));
out.zca2 = U * diag(1 ./ sqrt(diag(S) + 1e-4)) * U' * raw;
end
