# Needs Debian's capnproto, libcapnp-dev and g++.
SCHEMA = ../../schema
FILES = vat governor journal mower annotations

build/client: client.cpp $(FILES:%=$(SCHEMA)/%.capnp)
	mkdir -p build
	capnp compile -oc++:build --src-prefix=$(SCHEMA) $(filter %.capnp,$^)
# One translation unit, so that the library's headers are read once.
	$(CXX) -std=c++17 -O0 -Ibuild $(FILES:%=-include %.capnp.c++) client.cpp -o $@ \
		-lcapnp-rpc -lcapnp -lkj-async -lkj -pthread
