# Made-up bags with coordinates and outlines, bundled so that heatmaps can be tried. scripts/make_lesions.py writes them.
name: synthetic-lesions
note: 'Synthetic bags with lesions that were made easy to find: not slides, and not the paper''s data or results.'
features: synthetic-lesions/features.h5
labels: synthetic-lesions/labels.csv
annotations: synthetic-lesions/annotations
defaults: {epochs: 50, slots: 16, subsample: 0.4, pseudo_bags: 8}   # CAMELYON-16's, with fewer epochs
