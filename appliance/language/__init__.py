"""The language pack, and the parsing of referring expressions."""
