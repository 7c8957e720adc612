package guest

import (
	"slices"

	"twice/internal/experiment"
	"twice/internal/lab/guest/qemu"
)

// placement is the controller's CPUs for each part of a rig.
type placement struct{ source, sink, guest, io []int }

// coresWanted is how many cores a guest's lab can use: one to send, the guest's,
// and one to move frames in and out of it.
func coresWanted(cpus int) int { return cpus + 2 }

// place deals cores out. The generator keeps one to itself, since it never sleeps.
func place(cores []int, cpus int) placement {
	kept := min(1, len(cores)-1) // for the generator, unless there is no other
	guest := cores[max(kept, len(cores)-cpus):]
	p := placement{source: cores[:1], sink: cores[:1], guest: guest, io: guest}
	if len(cores) >= coresWanted(cpus) {
		p.io, p.sink = cores[1:2], cores[1:2]
	}
	return p
}

// stated returns the placement that a lab file gives with its cpus keys.
func stated(file *experiment.Lab, cpus int) (p placement, ok bool) {
	of := func(name string) []int {
		if h := file.Host(name); h != nil {
			return h.CPUs
		}
		return nil
	}
	source, dut, sink := of(experiment.Source), of(experiment.DUT), of(experiment.Sink)
	if len(source) == 0 || len(dut) == 0 {
		return p, false
	}
	on := split(dut, cpus)
	p = placement{source: source, sink: source[:1], guest: on.Guest, io: on.IO}
	if len(sink) > 0 {
		p.sink = sink
	}
	return p, true
}

// split gives a guest's CPUs the first of its cores, and QEMU the rest, or all where none is left.
func split(cores []int, cpus int) qemu.CPUs {
	if len(cores) > cpus {
		return qemu.CPUs{Guest: cores[:cpus], IO: cores[cpus:]}
	}
	return qemu.CPUs{Guest: cores, IO: cores}
}

// placeAll is place, with so many more cores for the testers as far as there are any.
func placeAll(cores []int, cpus, source, sink int) placement {
	spare := max(0, len(cores)-coresWanted(cpus))
	sink = min(sink, max(spare-source, (spare+1)/2))
	source = min(source, spare-sink)
	p := place(cores[source+sink:], cpus)
	p.source = slices.Concat(cores[:source], p.source)
	if sink > 0 {
		p.sink = cores[source:][:sink]
	}
	return p
}
