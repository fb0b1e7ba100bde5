# Parts among clutter on a surface, seen from all sides. Sizes and distances follow the parts'.
# Training sees crops around parts, so the variety lies right beside them.
views: 4
layout:
  kind: table
  count: uniform(8, 28)
  coverage: log_uniform(0.28, 0.9)
  pose: choice(stable, piled, upright, weights=[5, 3, 2])
clutter:
  count: uniform(10, 45)
  background: uniform(10, 30)
  covers: uniform(0, 7)
  neighbours: uniform(0.1, 1.1)
materials:
  mismatch: choice(false, true)
  posters: choice(false, true, weights=[5, 2])
  lookalikes: choice(false, true, weights=[7, 1])
  # A scan's colours are those of another camera and lamp, and hold its sheen already.
  tint: uniform(0, 0.22, nominal=0)
  roughness_scale: log_uniform(0.4, 1.2, nominal=1)
  specular_scale: log_uniform(0.25, 1.2, nominal=1)
lighting:
  lamp_share: uniform(0.1, 0.75, nominal=0.45)
camera:
  roll_deg: normal(0, 20)
  elevation_deg: uniform(12, 85)
# A working camera: clear, in focus and denoised, with the vivid colours that most are tuned for.
sensor:
  haze: 0
  glare: normal(0, 0.015)
  motion_blur_px: normal(0, 1.5)
  blur_px: log_uniform(0.45, 0.85, nominal=0.55)  # Less leaves a zipper along coloured edges.
  defocus_px: normal(0.4, 0.9, nominal=0)
  exposure_error_ev: normal(0.05, 0.35, nominal=0)
  shot_noise: log_uniform(1e-5, 4e-4, nominal=5e-5)
  saturation: normal(1.1, 0.15, nominal=1)
  gamma: uniform(2.2, 3.0, nominal=2.4)
  sharpening: normal(0.6, 0.5, nominal=0.5)
augment:
  blur_px: normal(0, 0.3)
