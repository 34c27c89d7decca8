# The paper's tables and figures as one sweep, in which a run that several need is trained once.
experiments: [table2, table3, table4, table5, table6, table7, table8, table9, table10, table11, table12, table13,
              figure3, figure4, figure5, figure6, softmax-axis]
