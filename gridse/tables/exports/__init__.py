"""Utilities' meter and SCADA exports, turned into one readings table."""

from gridse.tables.exports.importing import Imported, import_exports
from gridse.tables.exports.options import EnergyKind, Stamps

__all__ = ["EnergyKind", "Imported", "Stamps", "import_exports"]
