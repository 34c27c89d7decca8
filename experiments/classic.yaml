# Attention MIL on the five classic sets, by five repeats of 10-fold cross-validation. See docs/validation.md.
datasets: [musk1, musk2, fox, tiger, elephant]
fallback: musk1
train: {epochs: 50, lr: 5.0e-4, weight_decay: 5.0e-3, cycles: 1, select: loss, best_epochs: 1}
table: {metrics: [acc, auc], costs: false}
figures: [forest]
methods:
  - {name: Attention, model: abmil-ungated, options: &network {layers: [256, 128, 64], layer_dropout: 0.5, hidden: 64}}
  - {name: Gated attention, model: abmil, options: *network}
