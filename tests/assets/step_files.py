"""STEP files written from the standard's entities, with no CAD library."""

import numpy as np

UNITS = {"mm": ".MILLI.", "cm": ".CENTI.", "m": "$"}
HEADER = """ISO-10303-21;
HEADER;
FILE_DESCRIPTION(('Größe'),'2;1');
FILE_NAME('part','2025-01-01T00:00:00',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));
ENDSEC;
DATA;
"""
_SIDES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


class Step:
    def __init__(self, unit="mm"):
        self.lines = []
        self.application = self.add("APPLICATION_CONTEXT('automotive design')")
        units = ""
        if unit is not None:
            length = self.add(
                f"(LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT({UNITS.get(unit, '$')},.METRE.))"
            )
            if unit == "in":
                inch = self.add(f"LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(0.0254),{length})")
                powers = self.add("DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.)")
                length = self.add(
                    f"(CONVERSION_BASED_UNIT('INCH',{inch}) LENGTH_UNIT() NAMED_UNIT({powers}))"
                )
            angle = self.add("(NAMED_UNIT(*) PLANE_ANGLE_UNIT() SI_UNIT($,.RADIAN.))")
            units = f"GLOBAL_UNIT_ASSIGNED_CONTEXT(({length},{angle}))"
        self.context = self.add(
            f"(GEOMETRIC_REPRESENTATION_CONTEXT(3) {units} REPRESENTATION_CONTEXT('',''))"
        )

    def add(self, entity):
        self.lines.append(f"#{len(self.lines) + 1}={entity};")
        return f"#{len(self.lines)}"

    def triple(self, kind, values):
        return self.add(f"{kind}('',({','.join(f'{value:.9f}' for value in values)}))")

    def frame(self, origin=(0, 0, 0), z=(0, 0, 1), x=(1, 0, 0)):
        axes = ",".join(self.triple("DIRECTION", axis) for axis in (z, x))
        return self.add(f"AXIS2_PLACEMENT_3D('',{self.triple('CARTESIAN_POINT', origin)},{axes})")

    def product(self, shape):
        context = self.add(f"PRODUCT_CONTEXT('',{self.application},'mechanical')")
        product = self.add(f"PRODUCT('p','p','',({context}))")
        formation = self.add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
        stage = self.add(
            f"PRODUCT_DEFINITION_CONTEXT('part definition',{self.application},'design')"
        )
        definition = self.add(f"PRODUCT_DEFINITION('design','',{formation},{stage})")
        owner = self.add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
        self.add(f"SHAPE_DEFINITION_REPRESENTATION({owner},{shape})")
        return definition

    def box(self, size, color=None, top_color=None):
        """A part with a corner at its origin."""
        corners = np.indices((2, 2, 2)).reshape(3, -1).T * np.array(size, float)
        points, faces = [self.triple("CARTESIAN_POINT", corner) for corner in corners], []
        for side in _SIDES:
            a, b, c, _ = corners[list(side)]
            plane = self.add(f"PLANE('',{self.frame(a, np.cross(b - a, c - a), b - a)})")
            loop = self.add(f"POLY_LOOP('',({','.join(points[n] for n in side)}))")
            bound = self.add(f"FACE_OUTER_BOUND('',{loop},.T.)")
            faces.append(self.add(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
        shell = self.add(f"CLOSED_SHELL('',({','.join(faces)}))")
        solid, origin = self.add(f"FACETED_BREP('',{shell})"), self.frame()
        shape = self.add(f"FACETED_BREP_SHAPE_REPRESENTATION('',({solid},{origin}),{self.context})")
        for item, rgb in ((solid, color), (faces[-1], top_color)):
            if rgb:
                self.paint(item, rgb)
        return self.product(shape), shape, origin

    def paint(self, item, rgb):
        style = self.add(f"COLOUR_RGB('',{','.join(f'{value / 255:.9f}' for value in rgb)})")
        for entity in (
            "FILL_AREA_STYLE_COLOUR('',{})",
            "FILL_AREA_STYLE('',({}))",
            "SURFACE_STYLE_FILL_AREA({})",
            "SURFACE_SIDE_STYLE('',({}))",
            "SURFACE_STYLE_USAGE(.BOTH.,{})",
            "PRESENTATION_STYLE_ASSIGNMENT(({}))",
            f"STYLED_ITEM('',({{}}),{item})",
            f"MECHANICAL_DESIGN_GEOMETRIC_PRESENTATION_REPRESENTATION('',({{}}),{self.context})",
        ):
            style = self.add(entity.format(style))

    def assembly(self, *members):
        """Each member is a part or an assembly, and the frame that it is put in."""
        origin = self.frame()
        frames = ",".join([origin, *(frame for _, frame in members)])
        shape = self.add(f"SHAPE_REPRESENTATION('',({frames}),{self.context})")
        whole = self.product(shape)
        for (part, its_shape, its_origin), frame in members:
            use = self.add(f"NEXT_ASSEMBLY_USAGE_OCCURRENCE('u','','',{whole},{part},$)")
            owner = self.add(f"PRODUCT_DEFINITION_SHAPE('','',{use})")
            move = self.add(f"ITEM_DEFINED_TRANSFORMATION('','',{its_origin},{frame})")
            link = self.add(
                f"(REPRESENTATION_RELATIONSHIP('','',{its_shape},{shape}) "
                f"REPRESENTATION_RELATIONSHIP_WITH_TRANSFORMATION({move}) "
                "SHAPE_REPRESENTATION_RELATIONSHIP())"
            )
            self.add(f"CONTEXT_DEPENDENT_SHAPE_REPRESENTATION({link},{owner})")
        return whole, shape, origin

    def text(self):
        return HEADER + "\n".join(self.lines) + "\nENDSEC;\nEND-ISO-10303-21;\n"

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text(), "utf-8")
        return path


def step_box(size=(20, 30, 60), unit="mm", **colors):
    step = Step(unit)
    step.box(size, **colors)
    return step
