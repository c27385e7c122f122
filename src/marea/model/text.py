"""Users' text, made safe to show."""


def harmless(text: str) -> str:
    """With all that a terminal would obey written as an escape, such as `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
