# Every experimental table and figure of the DAA appendix and the SegAssist paper.
grids:
  - daa_main
  - daa_main_images
  - daa_caps
  - daa_lambdas
  - daa_gamma
  - daa_90_10
  - daa_renewal
  - daa_replay
  - segassist_main
  - segassist_main_images
  - segassist_budget
  - segassist_msp
  - segassist_unseen
  - segassist_entropy
  - segassist_top_k
  - segassist_figures
