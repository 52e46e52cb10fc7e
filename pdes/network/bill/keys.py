"""The keys of a machine file's `prices` and `floor`."""

from typing import Annotated

from pydantic import AfterValidator, Field

from pdes.common.sections import Count, Counts, Number, Section
from pdes.common.units import parse_bandwidth

Amount = Annotated[float, Field(ge=0, le=1e12), Number]
Metres = Annotated[float, Field(ge=0, le=1e4), Number]


def _speed(text: str) -> str:
    parse_bandwidth(text)
    return text


class PartPrices(Section):
    """The parts of one link speed. What is left out comes from the bundled list."""

    switch_port: Amount | None = None
    """A switch costs this for each of its ports, whether or not they are used."""
    nic: Amount | None = None
    """With one port."""
    copper_cable: Amount | None = None
    """Of any length within its reach."""
    transceiver: Amount | None = None
    """An optical cable has two."""
    fibre_per_m: Amount | None = None
    """An optical cable also costs this for each metre."""
    copper_reach_m: Metres | None = None
    """Longer cables are optical."""
    switch_port_w: Amount | None = None
    """Watts for each port of a switch, without its transceiver."""
    nic_w: Amount | None = None
    """Watts, without its transceiver."""
    transceiver_w: Amount | None = None
    """Watts."""


class Prices(Section):
    """For the [bill of materials](design.md). No prediction depends on them."""

    currency: Annotated[str, Field(min_length=1, max_length=12)] = "USD"
    """With any other, no price comes from the bundled list."""
    speeds: dict[Annotated[str, AfterValidator(_speed)], PartPrices] = {}
    """Each is named by its bandwidth, such as `400 Gb/s`."""
    radixes: Counts | None = None
    """The sizes of switch on sale: by default `network.radix`, or else the usual ones."""
    node: Amount = 0.0
    """Without its NICs. By default, only the network is priced."""
    node_w: Amount = 0.0
    """Watts, without its NICs."""


class Floor(Section):
    """Where the racks stand, which decides the [lengths of the cables](design.md)."""

    nodes_per_rack: Count = 16
    """Nodes fill the racks in order."""
    racks_per_row: Count = 16
    """Racks fill the rows in order, and each row runs back along the one before."""
    rack_width_m: Metres = 0.6
    """From one rack of a row to the next."""
    row_pitch_m: Metres = 2.4
    """From one row to the next, with the aisle."""
    slack_m: Metres = 2.0
    """The length of a cable inside a rack. A cable between racks adds the way between them."""
