import logging

import typer

from benchmarks import (
    accuracy,
    adapting,
    corrections,
    fit,
    gallery,
    heat_map,
    inbox,
    paper,
    presets,
    shortlist,
    similar,
    soak,
    speed,
)
from benchmarks.speed import headline

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(accuracy.accuracy, accuracy.trust, accuracy.newcomers, accuracy.operating_points),
    *(accuracy.int8, fit.fit, shortlist.shortlist, paper.paper),
    *(adapting.adapt, adapting.rebuild, presets.presets, presets.fidelity),
    *(corrections.mislabels, corrections.drift, speed.speed, headline.headline),
    *(soak.soak, similar.similar),
    *(heat_map.heat_map, inbox.inbox, gallery.gallery, gallery.pictures),
):
    app.command()(command)

if __name__ == "__main__":
    logging.getLogger("kafka").setLevel(logging.ERROR)
    app()
