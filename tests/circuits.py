"""Small three-phase circuits, as parts of an OpenDSS script."""

TRUNK = """
New Circuit.small bus1=s basekv=4.16 r1=0 x1=1e-5 r0=0 x0=1e-5
New LineCode.wire rmatrix=[.46|.16 .47|.15 .16 .46] xmatrix=[1.08|.5 1.05|.38 .42 1.07] cmatrix=[15|-5 16|-2 -3 14]
""" + "".join(
    f"New Line.l{bus} bus1={bus - 1 or 's'} bus2={bus} linecode=wire length=0.15\n"
    + "".join(
        f"New Load.{bus}{n} phases=1 bus1={bus}.{n} kv=2.4 kw={150 - 30 * n} kvar=40 vminpu=0.5\n" for n in (1, 2, 3)
    )
    for bus in range(1, 6)
)
LATERALS = """
New Line.x phases=1 bus1=3.2 bus2=x.2 r1=0.3 x1=0.3 r0=0.3 x0=0.3
New Load.x phases=1 bus1=x.2 kv=2.4 kw=60 kvar=20 model=2
New Load.delta phases=1 bus1=4.1.3 conn=delta kv=4.16 kw=80 kvar=30 model=5
"""
BASES = "Set VoltageBases=[4.16]\nCalcVoltageBases\n"
