data:
  root: data
  train_json: ''
  val_json: ''
  train_images: ''
  val_images: ''
  num_classes: 3
  backgrounds: false
  augmentations:
  - short: 96
    long: 1333
    _target_: d2necks.data.augmentations.Resize
  - prob: 0.5
    _target_: detectron2.data.transforms.RandomFlip
  test_size:
  - 96
  - 96
  workers: null
model:
  backbone:
    bottom_up:
      depth: 10
      out_features:
      - res2
      - res3
      - res4
      - res5
      norm: BN
      freeze_at: 0
      _target_: d2necks.modeling.ResNet
      width: 8
    necks:
    - in_channels:
      - 8
      - 16
      - 32
      - 64
      out_channels: 8
      first_level: 2
      extra_levels: subsample
      _target_: msba.MSBA
    - channels: 8
      levels: 5
      _target_: bft.BFT
    _target_: d2necks.modeling.NeckBackbone
  proposal_generator:
    channels: 8
    _target_: d2necks.modeling.RPN
  roi_heads:
    num_classes: 3
    channels: 8
    _target_: d2necks.modeling.BoxHeads
    fc_dims:
    - 8
    score_threshold: 0
  pixel_mean:
  - 123.675
  - 116.28
  - 103.53
  pixel_std:
  - 58.395
  - 57.12
  - 57.375
  max_detections: 5
  _target_: d2necks.modeling.TwoStageDetector
optimizer:
  lr: null
  momentum: 0.9
  weight_decay: 0.0001
  _target_: torch.optim.SGD
schedule:
  base_lr: 0.02
  base_batch_size: 16
  batch_exponent: 1.0
  warmup_steps: 500
  warmup_share: 0.25
  warmup_factor: 0.001
  decay: steps
  drops:
  - 0.6666666666666666
  - 0.9166666666666666
  backbone_lr_factor: 1.0
  decay_vectors: true
  clip_norm: null
train:
  epochs: 12.0
  max_iter: 4
  batch_size: 2
  accumulate: 1
  output_dir: faster_rcnn
  init_checkpoint: ''
  from_scratch: true
  checkpoint_period: 3
  keep_checkpoints: 3
  eval_period: null
  log_period: 20
  seed: 0
  precision: fp32
