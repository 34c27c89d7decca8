# CAMELYON-17 with each size of metastasis as a class, as in the paper's Table 7.
name: camelyon17-4class
published: camelyon17-4class/resnet18
extends: camelyon17
classes: {negative: negative, itc: itc, micro: micro, macro: macro}
