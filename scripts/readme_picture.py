"""Draw docs/estimate.png. It needs Chromium on the PATH."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from plotly.subplots import make_subplots

from gridse import Scenario, Settings, simulate, train
from gridse.evaluation.scores import Voltages
from gridse.pages.charts import COLOURS

estimator = train(simulate("ieee123").read("phasor"), "150", settings=Settings(steps=50))
stressed = simulate("ieee123", Scenario(pv_scale=3), only=estimator.held_out)
hour = stressed.rows(Voltages.read(stressed.exact, estimator.nodes).vm_pu.max(axis=1).argmax()[None])
smart = hour.read("smart")
true, read = (Voltages.read(table, estimator.nodes).vm_pu[0] for table in (hour.exact, smart))
found, order = estimator.assess(smart).estimate, true.argsort()[1:]

figure = make_subplots(cols=2, subplot_titles=["Voltage [pu]", "Error [pu]"], horizontal_spacing=0.08)
bar = 1.96 * found.vm_pu_std[0, order]
figure.add_scatter(y=-bar, line_width=0, showlegend=False, row=1, col=2)
figure.add_scatter(y=bar, line_width=0, fill="tonexty", fillcolor="#b3d5e8", name="gridse's 95% bar", row=1, col=2)
for column, level in ((1, np.zeros_like(true)), (2, true)):
    place = {"row": 1, "col": column, "showlegend": column == 1}
    dots = {"color": COLOURS[1], "size": 4}
    figure.add_scatter(y=(read - level)[order], name="smart meters", mode="markers", marker=dots, **place)
    figure.add_scatter(y=(found.vm_pu[0] - level)[order], name="gridse", line_color=COLOURS[0], **place)
figure.update_xaxes(title="bus, by rising true voltage")
figure.update_layout(template="plotly_white", width=900, height=410, margin={"l": 50, "r": 0, "t": 30, "b": 40})
with tempfile.TemporaryDirectory() as folder:
    figure.write_html(page := Path(folder, "figure.html"), config={"displayModeBar": False})
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--hide-scrollbars",
        "--window-size=920,430",
    ]
    flags += [f"--user-data-dir={folder}", *["--no-sandbox"] * (os.geteuid() == 0)]
    subprocess.run(
        ["chromium", *flags, f"--screenshot={Path('docs/estimate.png').resolve()}", page.as_uri()], check=True
    )
