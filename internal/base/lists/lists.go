// Package lists collects values in the order in which they first come.
package lists

import "slices"

// AppendNew appends the values that the list does not have yet.
func AppendNew[T comparable](list []T, values ...T) []T {
	for _, v := range values {
		if !slices.Contains(list, v) {
			list = append(list, v)
		}
	}
	return list
}

// Groups is values by key. Its zero value is ready.
type Groups[K comparable, V any] struct {
	Keys []K
	Of   map[K][]V
}

// Add appends a value to its key's group.
func (g *Groups[K, V]) Add(key K, v V) {
	if g.Of == nil {
		g.Of = map[K][]V{}
	}
	if g.Of[key] == nil {
		g.Keys = append(g.Keys, key)
	}
	g.Of[key] = append(g.Of[key], v)
}
