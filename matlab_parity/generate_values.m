function A = generate_values(m, n, seed)
% An m x n matrix of irregular values in (-1, 1). The integer arithmetic is exact everywhere.
k = reshape(1:m * n, m, n) + seed;
A = (2 * mod(37 * k.^3 + 101 * k.^2 + 7 * k, 1009) - 1008.5) / 1009;
end
