"""Small OpenDSS circuits, one for each kind of element and state, and plain OpenDSS to compare with."""

from functools import cache

import numpy as np
import opendssdirect

Z = "r1=0.3 x1=0.6 r0=0.6 x0=1.8"
START = f"""
New Circuit.t basekv=12.47 bus1=s
New Line.l1 bus1=s bus2=a {Z} length=2
New Line.l2 bus1=a bus2=b {Z} length=2
New Load.a bus1=a kv=12.47 kw=500 pf=0.95
New Load.b1 bus1=b.1 phases=1 kv=7.2 kw=200 pf=0.9
"""
BASES = "Set VoltageBases=[12.47 4.16 0.48 0.208]\nCalcVoltageBases\n"
LOAD_C = "New Load.c bus1=c kv=12.47 kw=900\n"
TIE = "New Line.tie bus1=s bus2=b switch=y\n"
WIRES = """
New WireData.w rac=0.306 runits=mi gmrac=0.0244 gmrunits=ft diam=0.721 radunits=in normamps=530
New LineGeometry.g nconds=4 nphases=3 reduce=y cond=1 wire=w x=-4 h=28 units=ft cond=2 wire=w x=-1.5 h=28
~ cond=3 wire=w x=3 h=28 cond=4 wire=w x=0 h=24
New LineSpacing.sp nconds=4 nphases=3 x=[-4 -1 3 0] h=[28 28 28 24] units=ft
"""
FOUR_WIRES = f"""{WIRES.replace("reduce=y", "").replace("nphases=3", "nphases=4")}
New Line.c bus1=b.1.2.3.0 bus2=c.1.2.3.4 geometry=g length=1 units=km
New Line.d bus1=c.1.2.3.4 bus2=d.1.2.3.4 geometry=g length=1 units=km
"""
CABLE = "epsr=2.3 inslayer=.22 diains=1.06 diacable=1.29 rac=.41 runits=mi gmrac=.2 gmrunits=in diam=.567 radunits=in"
TAP = "phases=1 windings=3 kvs=[7.2 .12 .12] kvas=[50 50 50] xhl=2 xht=2 xlt=1.4 %rs=[.6 1.2 1.2] %imag=.5"
HOUSE = """
New LineCode.tpx nphases=2 units=kft rmatrix=[.41 | .118 .41] xmatrix=[.167 | .128 .167] cmatrix=[3 | -2.4 3]
New Line.drop bus1=x.1.2 bus2=h.1.2 linecode=tpx length=80 units=ft
New Load.h1 phases=1 bus1=h.1 kv=.12 kw=3
New Load.h2 phases=1 bus1=h.2 kv=.12 kw=8
"""
REGULATOR = "phases=1 kvas=[2000 2000] xhl=0.1 %loadloss=0.01"
DELTA_LOADS = """
New Line.lv bus1=c bus2=d geometry=g length=0.3 units=km
New Load.d12 bus1=d.1.2 phases=1 conn=delta kv=4.16 kw=150
New Load.d bus1=d conn=delta kv=4.16 kw=200
"""


def _step_down(conns: str, more: str = "", far: str = "c") -> str:
    return (
        f"{WIRES}New Transformer.t buses=[b {far}] conns=[{conns}] kvs=[12.47 4.16] xhl=5 %imag=1 {more}\n{DELTA_LOADS}"
    )


# What follows "---" comes after the base voltages.
PARTS = {
    "two-phase lateral": f"New Line.c phases=2 bus1=b.3.1 bus2=c.3.1 {Z}\nNew Load.c bus1=c.3 phases=1 kv=7.2 kw=90",
    "line towards the source": f"New Line.c bus1=c bus2=b {Z}\n{LOAD_C}",
    "three single lines": "".join(f"New Line.c{n} phases=1 bus1=b.{n} bus2=c.{n} {Z}\n" for n in "123") + LOAD_C,
    "parallel lines": f"New Line.twin bus1=b bus2=a {Z} length=3",
    "loop": f"New Line.tie bus1=s bus2=b {Z} length=5",
    "two sources": "New Vsource.far bus1=b basekv=12.47 pu=1.01 angle=-1",
    "geometry": f"{WIRES}New Line.c bus1=b bus2=c geometry=g length=3 units=km rho=1000\n{LOAD_C}",
    "earth models": f"{WIRES}Set earthmodel=carson\nNew Line.c bus1=b bus2=c geometry=g length=3 units=km\n"
    f"Set earthmodel=fullcarson\nNew Line.d bus1=b bus2=d geometry=g length=3 units=km\n{LOAD_C}",
    "spacing": f"{WIRES}New Line.c bus1=b bus2=c spacing=sp wires=[w w w w] length=9000 units=ft\n{LOAD_C}",
    "cables": f"New CNData.cn k=13 diastrand=.064 gmrstrand=.002 rstrand=14 {CABLE}\n"
    "New LineSpacing.sp nconds=3 nphases=3 x=[-.5 0 .5] h=[-4 -4 -4] units=ft\n"
    f"New Line.c bus1=b bus2=c spacing=sp cncables=[cn cn cn] length=2 units=km\n{LOAD_C}",
    "tape shield": f"{WIRES}New TSData.ts diashield=.88 tapelayer=.005 tapelap=20 {CABLE}\n"
    "New LineGeometry.u nconds=2 nphases=1 cond=1 tscable=ts x=0 h=-4 units=ft cond=2 wire=w x=.25 h=-4 reduce=y\n"
    "New Line.c bus1=b.2 bus2=c.2 geometry=u length=2 units=km\nNew Load.c bus1=c.2 phases=1 kv=7.2 kw=90",
    "code and units": f"New LineCode.k {Z} units=mi\nNew Line.c bus1=b bus2=c units=m length=900 linecode=k\n{LOAD_C}"
    "Edit LineCode.k r1=3",
    "code overridden": f"New LineCode.k {Z} units=mi\nNew Line.c bus1=b bus2=c linecode=k length=2 units=km r1=2\n"
    + LOAD_C,
    "units changed": "Edit Line.l2 units=km\nEdit Line.l2 units=mi\nLine.l1.length=3",
    "switch": f"New Line.c bus1=b bus2=c length=4 switch=y units=km\n{LOAD_C}",
    "like and batch": "New Line.c like=l2 bus1=b bus2=c\nNew Load.c like=a bus1=c\nBatchEdit Load..* kvar=40",
    "long line": f"Set longlinecorrection=yes\nNew Line.c bus1=b bus2=c {Z} length=300 c1=12 c0=6",
    "earthed neutral wire": WIRES.replace("reduce=y", "").replace("nphases=3", "nphases=4")
    + f"New Line.c bus1=b.1.2.3.0 bus2=c.1.2.3.4 geometry=g length=1 units=km\n{LOAD_C}"
    "New Reactor.earth phases=1 bus1=c.4 r=0.001 x=0",
    "four wires": f"{FOUR_WIRES}New Load.d phases=1 bus1=d.1.4 kv=7.2 kw=300",
    "four wires and a delta load": f"{FOUR_WIRES}New Load.d phases=1 bus1=d.1.2 conn=delta kv=12.47 kw=300",
    "neutral on conductor 2": f"{FOUR_WIRES}New Line.h phases=2 bus1=d.3.4 bus2=h.1.2 {Z}\n"
    "New Load.h phases=1 bus1=h.1.2 kv=7.2 kw=600",
    "neutral as a line of its own": f"New Line.c bus1=b bus2=c {Z}\nNew Line.n phases=1 bus1=b.0 bus2=c.4 {Z}\n"
    "New Load.c phases=1 bus1=c.2.4 kv=7.2 kw=300",
    "phases from two neighbours": f"New Line.c phases=2 bus1=b.1.2 bus2=c.1.2 {Z}\n"
    f"New Line.d phases=1 bus1=a.3 bus2=c.3 {Z}\n{LOAD_C}",
    "open conductor": f"New Line.c bus1=b bus2=c {Z}\nNew Load.c bus1=c kv=12.47 kw=900 model=2\n---Open Line.c 1 2",
    "open tie": f"New Line.tie bus1=s bus2=b {Z} length=50\n---Open Line.tie 2",
    "disabled": "New Line.tie bus1=s bus2=b enabled=no\nNew Load.off bus1=b kv=12.47 kw=900\n---Disable Load.off",
    "switch control": f"{TIE}New SwtControl.k switchedobj=line.tie state=open normal=open",
    "fuse": f"{TIE}New Fuse.k monitoredobj=line.tie ratedcurrent=1e5\n---Open Line.tie 1",
    "recloser": f"{TIE}New Recloser.k monitoredobj=line.tie phasetrip=1e5 groundtrip=1e5 state=open normal=open",
    "relay": f"{TIE}New Relay.k monitoredobj=line.tie state=open normal=open",
    "odd names": f'New "Line.a b=c" bus1=b bus2="c d!" {Z}\nNew Transformer.t$/1 buses=["c d!" e] kvs=[12.47 .48]\n'
    "New Load.007 bus1=e kv=.48 kw=90",
    "series reactor": f"New Reactor.c bus1=b bus2=c r=0.1 x=2\n{LOAD_C}",
    "reactor by sequence": f"New Reactor.c bus1=b bus2=c z1=[0.1 2] z0=[0.5 4]\n{LOAD_C}",
    "shunt reactors": "New Reactor.y bus1=b kv=12.47 kvar=300\nNew Reactor.d bus1=a kv=12.47 kvar=200 conn=delta",
    "reactor edited": "New Reactor.y bus1=b kv=12.47 z1=[10 300] z0=[20 900] lmh=900\nEdit Reactor.y basefreq=50",
    "generator edited": "New Generator.g bus1=b kv=12.47 kvar=200 kw=300 model=7 mva=2\n---Set genmult=2",
    "series capacitor": f"New Capacitor.c bus1=b bus2=c cuf=2000\n{LOAD_C}",
    "capacitor off": "New Capacitor.c bus1=b kv=12.47 kvar=600 states=[0]",
    "capacitor steps": "New Capacitor.c bus1=b kv=12.47 kvar=900 numsteps=3 states=[1 1 0]",
    "capacitor in delta": "New Capacitor.c bus1=b kv=12.47 kvar=600 conn=delta",
    "capacitor unearthed": "New Capacitor.c bus1=b bus2=b.4.4.4 kv=12.47 kvar=600",
    "filter": "New Capacitor.c bus1=b kv=12.47 kvar=600 harm=4.7 r=1",
    "capacitor controlled": "New Capacitor.c bus1=b kv=12.47 kvar=600\n"
    "New CapControl.c capacitor=c element=line.l2 type=voltage ptratio=60 on=100 off=110",
    "fault": "New Fault.f bus1=b.2 r=300",
    "load by transformer": "New Load.c bus1=b kv=12.47 pf=0.95 xfkva=1000 allocationfactor=0.5",
    "loads allocated": "New Load.c bus1=b kv=12.47 xfkva=1000\nNew EnergyMeter.m line.l1 peakcurrent=[90 70 70]\n"
    "---Solve\nAllocateLoads",
    "load by energy": "New Load.c bus1=b kv=12.47 kwh=90000 kwhdays=28 cfactor=3 pf=0.9",
    "load by kva": "New Load.c bus1=b kv=12.47 kva=700 pf=-0.8",
    "load edited": "New Load.c bus1=b kv=12.47 kw=100 kvar=300\nEdit Load.c kw=700",
    "load by shape": "New LoadShape.k npts=2 mult=[300 800] useactual=y\nNew Load.c bus1=b kv=12.47 yearly=k",
    "load models": "New Load.c bus1=b kv=12.47 kw=700 model=8 zipv=[.3 .3 .4 .5 .2 .3 .5]\n"
    "New Load.d bus1=b kv=12.47 kw=400 model=4 cvrwatts=.7 cvrvars=3",
    "multipliers": "New Load.c bus1=b kv=12.47 kw=700 status=fixed\nNew Load.d bus1=b kv=12.47 kw=300 status=exempt\n"
    "New Generator.g bus1=b kv=12.47 kw=400\n---Set loadmult=0.5 genmult=2",
    "growth": "New GrowthShape.k npts=1 year=[1] mult=[1.2]\nNew Load.c bus1=b kv=12.47 kw=700 growth=k\n"
    "---Set %growth=5 year=4",
    "loads as admittances": "---Set loadmodel=admittance",
    "after a day": "New LoadShape.k npts=2 interval=12 mult=[.3 .8]\nEdit Load.a daily=k\n---Solve mode=daily",
    "generator holding voltage": "New Generator.g bus1=b kv=12.47 kw=400 model=3 vpu=0.995 maxkvar=900 minkvar=-900",
    "pv system": "New XYCurve.e npts=2 xarray=[.1 1] yarray=[.86 .97]\n"
    "New PVSystem.p bus1=b kv=12.47 pmpp=600 kva=650 irradiance=.8 effcurve=e pf=-.95",
    "storage": "New Storage.s bus1=b kv=12.47 kwrated=500 kva=500 kwhrated=900 %stored=60 state=charging %charge=70",
    "storage by power": "New Storage.s bus1=b kv=12.47 kwrated=500 kva=500 kwhrated=900 kw=300 kvar=90",
    "current source": "New Isource.i bus1=b amps=15 angle=20",
    "source impedance": "Edit Vsource.source isc3=3000 isc1=2000 x1r1=6\nEdit Vsource.source pu=1.03 angle=30",
    "source in per unit": "Edit Vsource.source basemva=10 puz1=[.01 .05] puz0=[.02 .08]",
    "wye wye": _step_down("wye wye", "taps=[1.025 1] %noloadloss=.3"),
    "delta wye": _step_down("delta wye"),
    "delta wye leading": _step_down("delta wye", "leadlag=lead"),
    "wye delta": _step_down("wye delta"),
    "delta delta": _step_down("delta delta"),
    "unearthed wye delta": _step_down("wye delta").replace("[b c]", "[b.1.2.3.4 c]"),
    "neutral resistor": _step_down("delta wye", "wdg=2 rneut=2 xneut=1", "c.1.2.3.4")
    + "New Load.n bus1=d.1 phases=1 kv=2.4 kw=30",
    "neutral reactor": _step_down("delta wye", far="c.1.2.3.4")
    + "New Reactor.n phases=1 bus1=c.4 r=0 x=2\nNew Load.n bus1=d.1 phases=1 kv=2.4 kw=30",
    "parallel transformers": _step_down("delta wye") + "New Transformer.u like=t buses=[b c] xhl=7",
    "transformer upside down": "New Transformer.t buses=[c b] conns=[wye delta] kvs=[.48 12.47]\n"
    "New Load.c bus1=c kv=.48",
    "transformer code": "New XfmrCode.k kvs=[12.47 .48] kvas=[500 500] xhl=4 %loadloss=1.2\n"
    "New Transformer.t xfmrcode=k buses=[b c] wdg=1 tap=.975\nNew Load.c bus1=c kv=.48 kw=300\nEdit XfmrCode.k xhl=9",
    "open wye open delta": f"{WIRES}{DELTA_LOADS}"
    "New Transformer.t phases=1 buses=[b.1 c.1.2] kvs=[7.2 4.16]\nNew Transformer.u like=t buses=[b.2 c.2.3]",
    "high leg": f"New Transformer.t {TAP} buses=[b.1 c.1.0 c.0.2]\n"
    "New Transformer.u phases=1 buses=[b.2 c.2.3] kvs=[7.2 .24] kvas=[25 25]\n"
    "New Load.c bus1=c conn=delta kv=.24 kw=20",
    "three windings": "New Transformer.t windings=3 buses=[b c d] conns=[wye wye delta] kvs=[12.47 4.16 .48] xhl=6 "
    "xht=9 xlt=4\nNew Load.c bus1=c.1 phases=1 kv=2.4 kw=90\nNew Load.d bus1=d conn=delta kv=.48 kw=200",
    "autotransformer": "New AutoTrans.t buses=[b c] conns=[series wye] kvs=[12.47 4.16] kvas=[3000 3000] xhx=5\n"
    "New Load.c bus1=c kv=4.16 kw=500",
    "regulators": "".join(
        f"New Transformer.r{n} {REGULATOR} buses=[b.{n} c.{n}] kvs=[7.2 7.2]\n"
        f"New RegControl.r{n} transformer=r{n} winding=2 vreg=12{n} ptratio=60 band=1\n"
        for n in "123"
    )
    + LOAD_C,
    "open-delta regulators": f"New Transformer.r1 {REGULATOR} buses=[b.1.2 c.1.2] kvs=[12.47 12.47] taps=[1 1.05]\n"
    f"New Transformer.r3 {REGULATOR} buses=[b.3.2 c.3.2] kvs=[12.47 12.47] taps=[1 1.025]\n"
    "New Line.jumper phases=1 bus1=b.2 bus2=c.2 switch=y\nNew Load.c bus1=c kv=12.47 kw=900 conn=delta",
    "centre tap": f"New Transformer.t {TAP} buses=[b.3 x.1.0 x.0.2]{HOUSE}",
    "centre tap reversed": f"New Transformer.t {TAP} buses=[b.2 x.2.0 x.0.1]{HOUSE}",
    "centre tap between phases": f"New Transformer.t {TAP.replace('7.2', '12.47')} buses=[b.2.3 x.1.0 x.0.2]{HOUSE}",
    "centre tap of two units": "New Transformer.t phases=1 buses=[b.3 x.1.0] kvs=[7.2 .12] kvas=[25 25] xhl=2\n"
    f"New Transformer.u like=t buses=[b.3 x.0.2]{HOUSE}",
    "centre tap of unequal halves": f"New Transformer.t {TAP} xht=1.4 xlt=2 %imag=0 buses=[b.3 x.1.0 x.0.2]\n"
    "New Load.h phases=1 bus1=x.1.2 kv=.24 kw=30",
    "two-wire service": "New Transformer.t phases=1 buses=[b.2 x.1] kvs=[7.2 .24] kvas=[25 25] xhl=2\n"
    "New Line.drop phases=1 bus1=x.1 bus2=h.1 length=.1\nNew Load.h phases=1 bus1=h.1 kv=.24 kw=9",
}
ZOO = {
    name: START + (parts if "---" in parts else f"{parts}\n---").replace("---", BASES) for name, parts in PARTS.items()
}
ZOO["50 Hz"] = f"Set DefaultBaseFrequency=50\n{ZOO['geometry']}"
ZOO["60 Hz data at 50 Hz"] = ZOO["delta wye"].replace("bus1=s\n", "bus1=s frequency=50\nSet frequency=50\n", 1)


@cache
def _plain_engine():
    return opendssdirect.dss.NewContext()


def plain_volts(script: str) -> dict[str, complex]:
    """By OpenDSS's name of each node, with no part of gridse involved."""
    # A new engine is slow to make, but a line on a spacing takes the earth model that its engine last used.
    engine = opendssdirect.dss.NewContext() if "spacing=" in script else _plain_engine()
    engine.Commands(f"Clear\nSet DefaultBaseFrequency=60\nNew Circuit.x\nSet earthmodel=deri\nClear\n{script}")
    if engine.Solution.Mode():
        engine.Commands("Set mode=snapshot")
    engine.Commands("Set tolerance=1e-10 maxiterations=200\nSolve")
    return dict(zip(engine.Circuit.AllNodeNames(), np.array(engine.Circuit.AllBusVolts()).view(complex), strict=True))


def assert_same_volts(script: str, other: str) -> None:
    found, wanted = plain_volts(script), plain_volts(other)
    assert found.keys() == wanted.keys()
    np.testing.assert_allclose([found[node] for node in wanted], list(wanted.values()), rtol=1e-7, atol=1e-4)
