# Parts heaped in a bin, seen from above. Sizes and distances follow the parts'.
layout:
  kind: bin
