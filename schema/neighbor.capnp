@0xcf64dd992ef2a78d;
# The neighbor: a model, and the harness that holds keys for it and runs its tenants.
# It keeps no conversation and no key from one call to the next.
#
# Cancelling a call, or hanging up, stops its turn and all of its tenants.

interface Neighbor {
  chat @0 (messages :List(Message), steps :UInt8 = 8, listener :Listener,
           options :Text, brake :Brake);
  # One turn. Things from every message stay in reach; a later name replaces an earlier one.
  # The model is asked at most `steps` times. The last event is the turn's `reply`.
  # `options` is empty, or a JSON object of fields for each request, such as `temperature`.

  run @1 (code :Text, things :List(Thing), listener :Listener);
  # Runs one tenant, with no model. The last event is its `ending`.

  status @2 () -> (model :Text, jail :Text);
  # `model` is empty if none is set. `jail` is empty if tenants run in the OS jail, and otherwise
  # says why they cannot.
}

struct Message {
  role @0 :Text;             # system, user or assistant.
  content @1 :Text;
  things @2 :List(Thing);    # Taken out before the model sees the message.
}

struct Thing {
  name @0 :Text;             # The global name that tenants know it by.
  key @1 :Text;
  about @2 :Text;            # Shown to the model in place of the schema, if given.
}

interface Brake {
  pulled @0 ();
  # Answer this to stop the turn and its tenants, and still hear its `reply`, with the receipt.
}

interface Listener {
  hear @0 (events :List(Text));
  # Each event is a JSON object, told apart by its `event` field:
  #
  #   text     {text}                          a piece of what the model says
  #   tenant   {code}                          a tenant starts
  #   output   {text}                          a piece of what it prints
  #   ending   {result, error, failure}        it ended; `failure` is the failure object of the
  #                                            call that ended it, if one did
  #   reply    {text, finish, messages, receipt, usage}
  #                                            the turn is over; append `messages` to go on
}
