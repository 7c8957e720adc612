package probe

import (
	"cmp"
	"debug/elf"
	"debug/gosym"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"twice/internal/results/profile"
)

// userNames names the functions of processes that are still running.
type userNames struct {
	processes map[int]process
	objects   map[[2]uint64]*object // by device and inode
}

type process struct {
	command string
	maps    []*procfs.ProcMap
}

// object is the functions of a program or a library, in order of address.
type object struct {
	segments  []elf.ProgHeader
	functions []elf.Symbol
}

func newUserNames() *userNames {
	return &userNames{map[int]process{}, map[[2]uint64]*object{}}
}

// frames returns the command, and then a name for each address. Code without
// frame pointers gives a true innermost address and then noise, which lies in
// no program and is left out.
func (u *userNames) frames(pid int, addresses []uint64) []string {
	p, known := u.processes[pid]
	if !known {
		p.command = "[ended process]"
		if proc, err := procfs.NewProc(pid); err == nil {
			// A process that ends meanwhile keeps its samples, without names.
			command, _ := proc.Comm()
			p.command = cmp.Or(command, p.command)
			p.maps, _ = proc.ProcMaps()
		}
		u.processes[pid] = p
	}
	frames := []string{p.command}
	for _, address := range addresses {
		i := slices.IndexFunc(p.maps, func(m *procfs.ProcMap) bool {
			return m.Perms.Execute && uint64(m.StartAddr) <= address && address < uint64(m.EndAddr)
		})
		if i >= 0 {
			frames = append(frames, u.function(pid, p.maps[i], address))
		}
	}
	return frames
}

// function falls back on the file's name, where that was stripped.
func (u *userNames) function(pid int, m *procfs.ProcMap, address uint64) string {
	id := [2]uint64{m.Dev, m.Inode}
	if u.objects[id] == nil {
		u.objects[id] = new(object)
		if m.Inode != 0 {
			u.objects[id] = readObject(fmt.Sprintf("/proc/%d/root", pid), m.Pathname)
		}
	}
	name := u.objects[id].at(address - uint64(m.StartAddr) + uint64(m.Offset))
	return cmp.Or(name, "["+strings.Trim(filepath.Base(cmp.Or(m.Pathname, "anonymous")), "[]")+"]")
}

// readObject gives an empty object for a file that it can't read.
func readObject(root, path string) *object {
	o := new(object)
	f, err := elf.Open(root + path)
	if err != nil {
		return o
	}
	defer f.Close()
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD {
			o.segments = append(o.segments, p.ProgHeader)
		}
	}
	symbols, err := f.Symbols()
	if err != nil {
		symbols, _ = f.DynamicSymbols()
		symbols = slices.Concat(symbols, debugSymbols(root, f), goSymbols(f))
	}
	o.functions = slices.DeleteFunc(symbols, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 })
	slices.SortStableFunc(o.functions, func(a, b elf.Symbol) int { return cmp.Compare(a.Value, b.Value) })
	return o
}

// debugSymbols finds what a distribution's debug package has for a stripped file.
func debugSymbols(root string, f *elf.File) []elf.Symbol {
	section := f.Section(".note.gnu.build-id")
	if section == nil {
		return nil
	}
	const header = 16 // three words and "GNU\0"
	note, err := section.Data()
	if err != nil || len(note) < header+2 {
		return nil
	}
	debug, err := elf.Open(fmt.Sprintf("%s/usr/lib/debug/.build-id/%02x/%x.debug", root, note[header], note[header+1:]))
	if err != nil {
		return nil
	}
	defer debug.Close()
	symbols, _ := debug.Symbols()
	return symbols
}

// goSymbols reads the table that even a stripped Go program keeps.
func goSymbols(f *elf.File) (symbols []elf.Symbol) {
	lines, text := f.Section(".gopclntab"), f.Section(".text")
	if lines == nil || text == nil {
		return nil
	}
	data, err := lines.Data()
	if err != nil {
		return nil
	}
	table, err := gosym.NewTable(nil, gosym.NewLineTable(data, text.Addr))
	if err != nil {
		return nil
	}
	for _, fn := range table.Funcs {
		symbols = append(symbols, elf.Symbol{Name: fn.Name, Info: byte(elf.STT_FUNC), Value: fn.Entry, Size: fn.End - fn.Entry})
	}
	return symbols
}

// at names the function at an offset into the file, or returns "".
func (o *object) at(offset uint64) string {
	for _, s := range o.segments {
		if offset < s.Off || offset-s.Off >= s.Filesz {
			continue
		}
		address := offset - s.Off + s.Vaddr
		i, _ := slices.BinarySearchFunc(o.functions, address+1, func(f elf.Symbol, a uint64) int { return cmp.Compare(f.Value, a) })
		if i > 0 && address-o.functions[i-1].Value < o.functions[i-1].Size {
			return profile.Canonical(o.functions[i-1].Name)
		}
	}
	return ""
}
