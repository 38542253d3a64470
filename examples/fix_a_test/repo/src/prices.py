def discounted(cents, percent):
    """The price after a discount, to the nearest cent."""
    return round(cents * percent / 100)
