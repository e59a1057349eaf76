"""The notations that an answer may be asked for in."""

from stepwire_service.envs.structured.formats.base import Format, FormatName
from stepwire_service.envs.structured.formats.json_format import JsonFormat
from stepwire_service.envs.structured.formats.toml_format import TomlFormat
from stepwire_service.envs.structured.formats.xml_format import XmlFormat
from stepwire_service.envs.structured.formats.yaml_format import YamlFormat

__all__ = ["FORMATS", "Format", "FormatName"]

FORMATS: dict[FormatName, Format] = {
    notation.name: notation for notation in (JsonFormat(), YamlFormat(), TomlFormat(), XmlFormat())
}
