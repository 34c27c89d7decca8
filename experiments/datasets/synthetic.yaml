# Made-up bags of slide size. In a positive bag, 2% of the patches are shifted along one direction.
name: synthetic
note: 'Synthetic bags of about 10,000 patches: not slides, and not the paper''s data or results.'
obtain: To make it, run `python benches/pytorch/make_cohort.py data/synthetic --slides 64`, which needs numpy and h5py.
features: ../../data/synthetic/features
labels: ../../data/synthetic/labels.csv
defaults: {epochs: 60, slots: 16, subsample: 0.4, pseudo_bags: 8}   # CAMELYON-16's, with fewer epochs
