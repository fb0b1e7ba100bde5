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
PRESENTATION = "MECHANICAL_DESIGN_GEOMETRIC_PRESENTATION_REPRESENTATION"
CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T
SIDES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


class Step:
    def __init__(self, unit="mm"):
        self.lines = []
        self.application = self.add("APPLICATION_CONTEXT('automotive design')")
        self.uses = []  # of each member: its occurrence, that one's shape, and its relationship
        self.set_unit(unit)

    def set_unit(self, unit):
        """For all that is added from now on."""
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

    def face(self, corners, points=None):
        a, b, c = np.array(corners[:3], float)
        points = ",".join(points or (self.triple("CARTESIAN_POINT", each) for each in corners))
        plane = self.add(f"PLANE('',{self.frame(a, np.cross(b - a, c - a), b - a)})")
        bound = self.chain(f"POLY_LOOP('',({points}))", "FACE_OUTER_BOUND('',{},.T.)")
        return self.add(f"FACE_SURFACE('',({bound}),{plane},.T.)")

    def chain(self, *entities):
        """Each entity names the one before it as {}."""
        last = None
        for entity in entities:
            last = self.add(entity.format(last))
        return last

    def solid(self, size, at=(0, 0, 0)):
        """A box, whose shell and faces are kept in `shell` and `faces`."""
        corners = CORNERS * np.array(size, float) + at
        points = [self.triple("CARTESIAN_POINT", corner) for corner in corners]
        self.faces = [self.face(corners[list(s)], [points[n] for n in s]) for s in SIDES]
        self.shell = self.add(f"CLOSED_SHELL('',({','.join(self.faces)}))")
        return self.add(f"FACETED_BREP('',{self.shell})")

    def shape(self, *items, kind="SHAPE_REPRESENTATION", name=""):
        return self.add(f"{kind}('{name}',({','.join(items)}),{self.context})")

    def part(self, *items):
        """A product, its representation and its origin."""
        shape = self.shape(*items, origin := self.frame())
        return self.product(shape), shape, origin

    def box(self, size, color=None, top_color=None):
        """A part with a corner at its origin."""
        solid = self.solid(size)
        for item, rgb in ((solid, color), (self.faces[-1], top_color)):
            if rgb:
                self.paint(item, rgb)
        return self.part(solid)

    def style(self, rgb=(0, 0, 255), transparency=None):
        color = self.add(f"COLOUR_RGB('',{','.join(f'{value / 255:.9f}' for value in rgb)})")
        fill = ("FILL_AREA_STYLE('',({}))", "SURFACE_STYLE_FILL_AREA({})")
        elements = self.chain(f"FILL_AREA_STYLE_COLOUR('',{color})", *fill)
        if transparency is not None:
            elements += "," + self.chain(
                f"SURFACE_STYLE_TRANSPARENT({transparency:f})",
                f"SURFACE_STYLE_RENDERING_WITH_PROPERTIES(.NORMAL_SHADING.,{color},({{}}))",
            )
        return self.chain(f"SURFACE_SIDE_STYLE('',({elements}))", "SURFACE_STYLE_USAGE(.BOTH.,{})")

    def styled(self, item, style=None):
        assignment = f"PRESENTATION_STYLE_ASSIGNMENT(({style or self.style()}))"
        return self.chain(assignment, f"STYLED_ITEM('',({{}}),{item})")

    def paint(self, item, rgb=(0, 0, 255), transparency=None):
        styled = self.styled(item, self.style(rgb, transparency))
        self.presentation = self.shape(styled, kind=PRESENTATION)
        return styled

    def hide(self, *items):
        return self.add(f"INVISIBILITY(({','.join(items)}))")

    def elsewhere(self, name):
        """A part whose shape is in another file."""
        part = self.part()
        document = self.chain("DOCUMENT_TYPE('')", f"DOCUMENT_FILE('{name}','','',{{}},'',$)")
        role = self.add("IDENTIFICATION_ROLE('external document id and location',$)")
        self.chain(
            "EXTERNAL_SOURCE(IDENTIFIER(''))",
            f"APPLIED_EXTERNAL_IDENTIFICATION_ASSIGNMENT('{name}',{role},{{}},({document}))",
        )
        self.add(f"APPLIED_DOCUMENT_REFERENCE({document},'',({part[0]}))")
        return part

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
            self.uses.append((use, owner, link))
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
