function G = complex_step(f, W)
% The gradient of f at W, exact to rounding. f must use .' and neither ' nor abs.
G = zeros(size(W));
for k = 1:numel(W)
    Z = complex(W);
    Z(k) = W(k) + 1e-30i;
    G(k) = imag(f(Z)) / 1e-30;
end
end
