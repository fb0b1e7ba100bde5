"""The label pass. It sees clean geometry only, and is the same for every back end."""

from dataclasses import replace

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.simd import BLOCK
from simreal_gen.generators.labels.silhouettes import (
    Silhouettes,
    Target,
    cast_silhouettes,
    measure,
    run_lengths,
    window_of,
)
from simreal_gen.generators.rays.hits import Hits
from simreal_gen.scene.frame import UNLABELLED, Labels, PartLabel

_NO_DRIFT = np.zeros(3)


def label_view(hits: Hits) -> Labels:
    """Compute a view's labels from its primary rays."""
    instances = hits.geometry.scene.instances
    camera_from_world = hits.camera.camera_from_world
    found = (
        _label_part(hits, index, camera_from_world)
        for index, instance in enumerate(instances)
        if instance.obj_id
    )
    parts = [part for part in found if part]
    place = {part.instance: index for index, part in enumerate(parts)}
    renumbered = (
        replace(
            part, occluded_by=tuple(sorted({place.get(i, UNLABELLED) for i in part.occluded_by}))
        )
        for part in parts
    )
    return Labels(
        ids=hits.ids,
        depth_m=hits.depth_m,
        normals=hits.crop(hits.planes.normals),
        materials=tuple(instance.material for instance in instances),
        parts=tuple(renumbered),
    )


def _label_part(hits: Hits, index: int, camera_from_world: Array) -> PartLabel | None:
    """A part's label, with `occluded_by` still as indices into the scene's instances."""
    geometry, camera = hits.geometry, hits.kernel_camera
    instance = geometry.scene.instances[index]
    camera_from_mesh = camera_from_world @ geometry.world_from_mesh[index]
    swept, drift, velocity = instance.mesh.bounds, _NO_DRIFT, None
    if shutter := hits.camera.shutter:
        velocity = np.subtract(instance.velocity_m_s, hits.camera.velocity_m_s, dtype=float)
        drift = (
            geometry.mesh_from_world[index, :3, :3] @ velocity * -shutter.readout_s / camera.height
        )
        swept = swept + np.outer((-1, 1), np.abs(drift) * camera.height / 2)
        velocity = camera_from_world[:3, :3] @ velocity
    window = window_of(camera, camera_from_mesh, swept)
    if window is None:
        return None
    shape = (window.right - window.left) // BLOCK, (window.bottom - window.top) // BLOCK
    masks = Silhouettes(*np.zeros((3, *shape), np.uint16))
    hides = np.zeros(len(geometry.scene.instances) + 1, np.bool_)
    mesh_from_camera = geometry.mesh_from_world[index] @ hits.camera.world_from_camera
    tracer = geometry.tracer._replace(scene=geometry.mesh_bvhs[index].handle)
    target = Target(tracer, instance.mesh.bounds, drift)
    if not cast_silhouettes(
        target, index + 1, mesh_from_camera, camera, hits.planes, window, masks, hides
    ):
        return None
    px_count_all, bbox_obj = measure(masks.whole, window)
    px_count_visib, bbox_visib = measure(masks.visible, window)
    return PartLabel(
        instance=index,
        obj_id=instance.obj_id,
        camera_from_model=camera_from_world @ instance.world_from_model,
        bbox_obj=bbox_obj,
        bbox_visib=bbox_visib,
        px_count_all=px_count_all,
        px_count_visib=px_count_visib,
        occluded_by=tuple(np.flatnonzero(hides[1:]).tolist()),
        mask=run_lengths(masks.in_image, window, camera.width, camera.height),
        mask_visib=run_lengths(masks.visible, window, camera.width, camera.height),
        velocity_m_s=velocity,
    )
