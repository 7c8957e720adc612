//go:build !linux

package star

import (
	"context"

	"twice/internal/base/fault"
	"twice/internal/lab/trace"
	"twice/internal/packet/probe"
	"twice/internal/plan/device"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
)

var errLinux = fault.Unsupportedf("probing nftables and iptables takes Linux; run this there, or in a virtual machine")

// Lab is for Linux, and so are its methods.
type Lab struct{}

// Open is for Linux.
func Open(context.Context, *rulefile.File, int, []probe.Port) (*Lab, error) { return nil, errLinux }

func (*Lab) Apply(context.Context, ...device.Change) error  { return errLinux }
func (*Lab) List(context.Context) (*listing.Ruleset, error) { return nil, errLinux }
func (*Lab) Watch(context.Context) ([]trace.Chain, error)   { return nil, errLinux }
func (*Lab) Converse(probe.Packet) ([]Seen, error)          { return nil, errLinux }
func (*Lab) Close() error                                   { return nil }
func (*Lab) Timer(probe.Packet, probe.Stage) (Timer, error) { return nil, errLinux }
