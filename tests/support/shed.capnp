@0xe3b1c8a49d27f605;
# A thing with every shape of value, for testing the membrane.

using Say = import "/schema/annotations.capnp";

struct Box(T) { content @0 :T; }
struct Nest { inner @0 :Nest; }
enum Colour { red @0; green @1; }

struct Sample {
  flag @0 :Bool;
  small @1 :Int8;
  big @2 :UInt64;
  ratio @3 :Float64;
  text @4 :Text = "unset";
  data @5 :Data;
  colour @6 :Colour = green;
  grid @7 :List(List(Int32));
  label @8 :Box(Text);
  size :group { width @9 :UInt8; }
  union { nothing @10 :Void; count @11 :UInt32; }
  schema @12 :Text;
  name @13 :Text;
}

struct Rack {
  union { empty @0 :Void; tool @1 :Tool; }
}

struct Letter { subject @0 :Text; }
struct Card { role @0 :Text; email @1 :Text; deputy @2 :Card; }

interface Guest { meet @0 (card :Card); }
interface Tool { use @0 () -> (uses :UInt32); }
interface Borrower { handed @0 (tool :Tool) -> (back :Tool); }
interface Building { size @0 () -> (size :UInt32) $Say.reads; }

interface Shed extends(Building) {
  echo @0 (sample :Sample) -> (sample :Sample);
  racks @1 () -> (racks :List(Rack), boxed :Box(Tool));
  subscribe @2 (borrower :Borrower);
  ring @3 () -> (uses :UInt32);
  note @4 (number :UInt32);
  notes @5 () -> (numbers :List(UInt32)) $Say.reads;
  fail @6 (how :Text);
  smuggle @7 (anything :Capability) -> (anything :Capability);
  nest @8 (nest :Nest, depth :UInt16) -> (nest :Nest);
  say @9 (text :Text) -> (text :Text);
  wait @10 ();
  release @11 ();
  pay @12 (amount :Float64, tips :List(Float64));
  send @13 (to :List(Text), letter :Letter);
  read @14 (path :Text) -> (text :Text) $Say.reads;
  write @15 (path :Text);
  cards @16 () -> (cards :List(Card)) $Say.reads;
  introduce @17 (guest :Guest);
  jot @18 (kind :Text, text :Text);
}
