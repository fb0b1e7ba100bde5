# Parts among clutter on a surface, seen from all sides. Sizes and distances follow the parts'.
layout:
  kind: table
