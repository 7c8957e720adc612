package path

import (
	"cmp"
	"net/netip"

	"twice/internal/base/fault"
	"twice/internal/experiment"
)

// Check says why the lab can't be what the case asks of its path.
func (p *Path) Check() error {
	if p.Peer != nil && p.OneLink() {
		return fault.Inputf(`%s: a peer routes behind a device that routes; use "route" or "bridge-route"`, p.Case.At("dut.mode"))
	}
	if p.Case.Device.Mode == experiment.Wire {
		return nil
	}
	return cmp.Or(p.checkNames(), p.checkAddresses())
}

func (p *Path) checkNames() error {
	d, dut := p.Case.Device, cmp.Or(p.Device, &Hop{Host: &experiment.Host{Place: "the lab file"}})
	if p.Own && dut.In == dut.Out {
		return fault.Inputf("%s: the device's other port has that name too; set both dut.in and dut.out",
			cmp.Or(p.Case.Places["dut.in"], p.Case.Places["dut.out"]))
	}
	for _, port := range []struct{ key, asked, real string }{{"dut.in", d.In, dut.In}, {"dut.out", d.Out, dut.Out}} {
		if port.asked != "" && port.asked != port.real && !p.Own {
			return fault.Inputf("%s is %q, and %s names that port %q; Twice renames no port of a real host, so make the two agree",
				p.Case.At(port.key), port.asked, dut.Place, port.real)
		}
	}
	return nil
}

func (p *Path) checkAddresses() error {
	dut := p.Device
	if len(p.in)+len(p.out) == 0 {
		return nil
	}
	at := p.Case.At("dut.in_address")
	if len(p.in) == 0 {
		at = p.Case.At("dut.out_address")
	}
	if dut == nil || !p.Own && !dut.Reachable() {
		return fault.Inputf("%s needs a way into the host dut; give it ssh or exec, or give its gateway in the lab file", at)
	}
	for _, s := range p.Streams {
		in, out := p.address(dut, s.IP), p.egress(dut, s.IP)
		differs := func(asked []netip.Prefix, is netip.Prefix) bool {
			asked = inFamily(asked, s.IP)
			return len(asked) > 0 && asked[0] != is
		}
		switch {
		case differs(p.in, in), differs(p.out, out):
			return fault.Inputf("%s: %s gives the device the addresses %s and %s; keep them in one place", at, dut.Place, in, out)
		case in.Overlaps(out) && dut != p.Receiver:
			return fault.Inputf("%s: the device's ports would have %s and %s, which overlap; give each port a network of its own",
				at, in, out)
		case p.Owns(s.Src) && !s.Back:
			return fault.Inputf("%s is the device's own address, which it takes for forged; send from another, like %s",
				p.Case.At("traffic.src"), p.address(s.Sender, s.IP).Addr())
		}
	}
	return nil
}
