"""What a macaroon's identifier says about the key: public, and signed."""

OWNER = b"owner"  # The Owner capability of a governor.
THING = b"thing:"  # Then the id of a thing behind a governor, and `:N` after N rotations.
BARE = b"bare:"  # Then the name of an object in any other vat. These cannot be lent.
JOURNAL = b"journal:"  # Then the name of its writer. It cannot be lent either.
