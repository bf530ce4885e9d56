function U = normalize_signs(U)
% Flip columns so that each one's largest entry is positive: svd and eig promise no sign.
[~, row] = max(abs(U), [], 1);
U = U * diag(sign(U(sub2ind(size(U), row, 1:size(U, 2)))));
end
