"""Built-in surfaces, wear maps and rooms, made from noise and simple shapes."""
