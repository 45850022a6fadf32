# Fashion-MNIST, by default where Debian's dataset-fashion-mnist puts it.
_target_: digits.load_digits
folder: ${oc.env:FASHION_MNIST,/usr/share/datasets/fashion-mnist}
