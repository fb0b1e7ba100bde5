# A slow green belt under a fixed camera with a global shutter.
scene: conveyor
views: 1
belt:
  speed_m_s: uniform(0.1, 0.2)
  material: green_plastic
camera:
  readout_ms: 0
  mount:
    position_m: [0, 0, 0.6]
