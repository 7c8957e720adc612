package netconf

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/safchain/ethtool"

	"twice/internal/plan/device"
)

var errLacking = failure{device.StatusAbsent, "the driver lacks it"}

func setNIC(c device.Change) error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	parsed, _ := strconv.ParseUint(c.Value, 10, 32) // 0 for "off"
	n, on := uint32(parsed), uint32(0)
	if c.Value == "on" || c.Value == "adaptive" {
		on = 1
	}
	switch c.Name {
	case "queues":
		err = setQueues(tool, c.Link, n)
	case "ring":
		var ring ethtool.Ring
		if ring, err = tool.GetRing(c.Link); err == nil && (ring.RxPending != n || ring.TxPending != n) {
			ring.RxPending, ring.TxPending = n, n
			_, err = tool.SetRing(c.Link, ring)
		}
	case "pause":
		_, err = tool.SetPause(c.Link, ethtool.Pause{RxPause: on, TxPause: on})
	case "moderation":
		var coalesce ethtool.Coalesce
		if coalesce, err = tool.GetCoalesce(c.Link); err == nil {
			if coalesce.UseAdaptiveRxCoalesce = on; on == 0 {
				coalesce.RxCoalesceUsecs = n
			}
			_, err = tool.SetCoalesce(c.Link, coalesce)
		}
	default:
		err = setOffload(tool, c.Link, c.Name, on == 1)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return errLacking
	}
	return err
}

func setQueues(tool *ethtool.Ethtool, port string, n uint32) error {
	old, err := tool.GetChannels(port)
	if errors.Is(err, errors.ErrUnsupported) && n == 1 {
		if link, _ := find(port); link != nil && link.Attrs().NumRxQueues <= 1 {
			return nil
		}
	}
	if err != nil {
		return err
	}
	want, most := old, old.MaxCombined
	if old.CombinedCount > 0 {
		want.CombinedCount = n
	} else {
		want.RxCount, want.TxCount, most = n, n, min(old.MaxRx, old.MaxTx)
	}
	if n > most {
		return fmt.Errorf("the port has at most %d", most)
	}
	if want != old {
		_, err = tool.SetChannels(port, want)
	}
	return err
}

func setOffload(tool *ethtool.Ethtool, port, offload string, on bool) error {
	features, err := tool.FeaturesWithState(port)
	if err != nil {
		return err
	}
	main, wanted := "rx-"+offload, map[string]bool{}
	if offload == "tso" {
		main = "tx-tcp-segmentation"
	}
	for name, state := range features {
		part := offload == "tso" && strings.HasPrefix(name, "tx-tcp") && strings.HasSuffix(name, "-segmentation")
		if (name == main || part) && state.Available {
			wanted[name] = on
		}
	}
	if err := tool.Change(port, wanted); err != nil {
		return err
	}
	// The kernel accepts a wish that it can't grant.
	now, err := tool.Features(port)
	if err == nil && now[main] != on {
		return errLacking
	}
	return err
}
