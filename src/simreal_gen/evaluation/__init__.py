"""Detection scores (COCO's AP under BOP's protocol), and the measurements of the gap report."""
