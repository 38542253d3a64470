@0xf2c97b1e6a4d8053;
# A way to add to the ledger, for the neighbor and for things. It cannot read the ledger, and its
# entries cannot pass for the governor's own: their kinds differ, and each names its writer.

using Progress = import "governor.capnp".Progress;

interface Journal {
  write @0 (kind :Text, body :Text, loans :List(Text)) -> (seq :UInt64);
  # Returns once the entry is written. It is synced with the next call. Keys in `body` are replaced
  # by their names. `loans` are the ids of those that it concerns, whose records then include it.
  # Like a borrower, a writer that passes the ledger's rate is slowed.
  #
  #   note     any text; the only kind that a thing may write
  #   tenant   a tenant's code, before it runs
  #   ending   how it ended, as a JSON object
  #   request  what is sent to a model, before it is sent, as a JSON object
  #   intervention  what an agent's guard did, as a JSON object
  #   answer   what the model said, before it is acted on, as a JSON object

  # The rest are for a thing, while it answers a call of a `$reports` method.

  progress @1 (entry :UInt64, report :Progress);
  # That call gets the governor's whole patience again. `report` may be null, and is not recorded.

  ask @2 (request :Text) -> (action :Text, input :Text);
  # Asks the owner, and no borrower, for input. `request` is a JSON object: a `message`, and a `form`
  # (a JSON Schema) or a `url`. `action` is accept, decline or, if no answer came, cancel. `input`
  # is a JSON object. The request and the answer are recorded.
}
