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

# One of every ordinary part, behind a delta-wye substation.
MIXED = """
New Circuit.mixed bus1=s basekv=69 pu=1.03 r1=0 x1=1e-5 r0=0 x0=1e-5
New Transformer.sub buses=[s t] conns=[delta wye] kvs=[69 12.47] kvas=[8000 8000] xhl=7 %loadloss=0.6
New LineCode.wire rmatrix=[.46|.16 .47|.15 .16 .46] xmatrix=[1.08|.5 1.05|.38 .42 1.07] cmatrix=[15|-5 16|-2 -3 14]
New Line.head bus1=t bus2=1 linecode=wire length=1.5
New Line.back bus1=2 bus2=1 linecode=wire length=1
New Transformer.ra phases=1 buses=[2.1 3.1] kvs=[7.2 7.2] kvas=[3000 3000] xhl=0.1 taps=[1 1.025]
New Transformer.rb phases=1 buses=[2.2 3.2] kvs=[7.2 7.2] kvas=[3000 3000] xhl=0.1 taps=[1 1.0125]
New Transformer.rc phases=1 buses=[2.3 3.3] kvs=[7.2 7.2] kvas=[3000 3000] xhl=0.1
New Line.on bus1=3 bus2=4 linecode=wire length=2
New Line.two phases=2 bus1=4.1.3 bus2=5.1.3 rmatrix=[1.3|.2 1.3] xmatrix=[1.4|.5 1.4] cmatrix=[12|-3 12] length=1
New Line.one phases=1 bus1=1.2 bus2=6.2 rmatrix=[1.3] xmatrix=[1.3] cmatrix=[11] length=1
New Capacitor.delta bus1=4 conn=delta kv=12.47 kvar=300
New Transformer.tap phases=1 windings=3 buses=[6.2 x.1.0 x.0.2] kvs=[7.2 .12 .12] kvas=[50 50 50] xhl=2 xht=2 xlt=1.4
New Line.triplex phases=2 bus1=x.1.2 bus2=h.1.2 rmatrix=[.4|.1 .4] xmatrix=[.17|.13 .17] cmatrix=[0|0 0] length=0.05
New Transformer.across phases=1 buses=[5.1.3 y.1] kvs=[12.47 .277] kvas=[75 75] xhl=2
New Transformer.shop buses=[2 w] conns=[delta wye] kvs=[12.47 .48] kvas=[300 300] xhl=4
New Load.h phases=2 bus1=h.1.2 kv=.208 kw=25
New Load.y phases=1 bus1=y.1 kv=.277 kw=40
New Load.delta phases=1 bus1=5.1.3 conn=delta kv=12.47 kw=200 model=5
""" + "".join(
    f"New Load.{bus}{n} phases=1 bus1={bus}.{n} kv={kv} kw={kw * (4 - n)} pf=0.95 vminpu=0.5 vmaxpu=1.5\n"
    for bus, kv, kw in (("1", 7.2, 150), ("4", 7.2, 120), ("w", 0.277, 25))
    for n in (1, 2, 3)
)
MIXED_BASES = "Set VoltageBases=[69 12.47 0.48 0.208]\nCalcVoltageBases\n"
