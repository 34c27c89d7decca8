# The axis of Slot-MIL's softmax. The paper asserts that splitting the heads between both is best, but has no table of it.
datasets: [camelyon16, tcga-nsclc]
fallback: ucsb-breast
table: {costs: false}
methods:
  - {name: 'Slot-MIL softmax={normalize}', model: slot-mil, grid: {options.normalize: [patches, slots, hybrid]}}
