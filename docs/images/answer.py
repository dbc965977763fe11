"""Draws the README's picture, from the logs that `mcesid demo -o fleet.csv` writes."""

from pathlib import Path

import mcesid

MONTHS = 48

logs = mcesid.read_logs(
    "fleet.csv", episode="vehicle", observation="wear", action="work", reward="cost"
)
answer = mcesid.fit(logs).what_if(
    lambda wear: "service" if wear >= 14 else "run", horizon=MONTHS, baseline="logged"
)
# The difference is in cost, so a saving has the other sign.
saving = -round(answer.difference, -1)
low, high = answer.difference_interval
least_saving = -round(high, -1)
most_saving = -round(low, -1)

figure = mcesid.plots.forecast(answer)
figure.set_size_inches(8, 3.1)
(axes,) = figure.axes
names = "mean under the rule", "90% of vehicles", "50% of vehicles", "current practice"
figure.legends.pop()
handles, _ = axes.get_legend_handles_labels()
axes.legend(handles, names, loc="lower right", ncols=2, frameon=False)
axes.set_xlabel("month")
axes.set_title(
    f"Servicing at wear 14 saves {saving:,.0f} a vehicle "
    f"(95% interval {least_saving:,.0f} to {most_saving:,.0f}), in a simulated fleet",
    fontsize="medium",
    fontweight="bold",
)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
