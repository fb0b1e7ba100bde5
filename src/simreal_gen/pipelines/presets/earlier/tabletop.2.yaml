# Parts among clutter on a surface, seen from all sides. Sizes and distances follow the parts'.
layout:
  kind: table
  count: uniform(4, 22)
  coverage: log_uniform(0.2, 0.9)
clutter:
  covers: uniform(0, 5)
camera:
  roll_deg: normal(0, 20)
  elevation_deg: uniform(12, 85)
