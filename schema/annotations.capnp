@0x98c906a29368b8f0;
# What a schema can tell the governor, the command line and the prompt about a thing.
# Comments do not survive compilation, so whatever must reach them is an annotation.

annotation doc(interface, method, param, struct, field, enum) :Text;
# A sentence for people and models.

annotation reads(method) :Void;
# The method changes nothing. Without this, a method is taken to change the thing.

annotation itself(param, field) :Void;
# This result is the very object that was called. The governor answers with the caller's own
# governed capability, which outlives a restart of the thing's vat.

annotation path(param, field) :Void;
# This text, or each text in this list, is a path inside the thing.
