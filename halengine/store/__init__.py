"""The one cache: tables kept under content keys."""
