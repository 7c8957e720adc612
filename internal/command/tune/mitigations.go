package tune

import (
	"slices"
	"strings"

	"twice/internal/experiment"
)

// Linux's parameters that turn a mitigation off when they are "off".
const linuxMitigations = `mitigations pti kpti spectre_v2 spectre_v2_user spectre_bhi spec_store_bypass_disable
	l1tf mds tsx_async_abort retbleed srbds mmio_stale_data gather_data_sampling spec_rstack_overflow
	reg_file_data_sampling indirect_target_selection tsa vmscape ssbd`

// weakens reports whether a boot setting or sysctl turns a CPU mitigation off.
func weakens(name, value string) bool {
	switch name = strings.ReplaceAll(name, "-", "_"); name {
	case "nopti", "nospectre_v1", "nospectre_v2", "nospectre_bhb", "nospec_store_bypass_disable", "noibrs", "noibpb":
		return value != "false"
	case "hw.ibrs_disable", "machdep.mitigations.ibrs.disable":
		return value != "0"
	case "vm.pmap.pti", "hw.mds_disable", "hw.spec_store_bypass_disable": // here it is the flaw that is disabled
		return value == "0"
	}
	if strings.HasPrefix(name, "machdep.mitigations.") {
		return value == "0"
	}
	// "mitigations=auto,no_user_kernel" turns some off.
	return slices.Contains(strings.Fields(linuxMitigations), name) &&
		(value == "0" || strings.Contains(value, "off") || strings.Contains(value, "no_"))
}

// lessSafe reports whether c turns off a mitigation that today leaves alone.
func lessSafe(today, c *experiment.Case) bool {
	for host, now := range c.Tuning {
		was := today.Tuning[host]
		for _, pair := range [][2]map[string]string{{was.Boot, now.Boot}, {was.Sysctl, now.Sysctl}} {
			for name, value := range pair[1] {
				if old, set := pair[0][name]; weakens(name, value) && (!set || old != value) {
					return true
				}
			}
		}
	}
	return false
}
