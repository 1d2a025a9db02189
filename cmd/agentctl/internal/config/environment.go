package config

import (
	"cmp"
	"fmt"
	"slices"
)

var (
	// environmentKeys are the ways to choose what the commands run in.
	environmentKeys = []string{"image", "dockerfile", "container", "devcontainer"}
	// shapingKeys mean nothing to a container that is already running. Those that restrict, such as
	// network, are not among them: to drop one would leave the user with less safety than they asked for.
	shapingKeys = []string{"mount", "publish", "add_host", "git_write"}
)

// chooseEnvironment leaves the choice to the strongest layer that makes one. The layers go from weak to strong. The error is that layer's own conflict.
func chooseEnvironment(layers []*layer) (_ []*layer, conflict error) {
	layers = slices.Clone(layers)
	var overruled []string
	for i := range slices.Backward(layers) {
		layers[i] = layers[i].without(overruled...)
		conflict = cmp.Or(conflict, layers[i].checkEnvironment())
		overruled = append(overruled, layers[i].overrules()...)
	}
	return layers, conflict
}

// overrules gives the keys that no longer count in weaker layers.
func (l *layer) overrules() []string {
	if chosen := l.choices(); slices.Contains(chosen, "container") {
		return slices.Concat(environmentKeys, shapingKeys)
	} else if len(chosen) > 0 {
		return environmentKeys
	}
	off := slices.DeleteFunc(slices.Clone(environmentKeys), func(key string) bool { return l.origins[key] == "" })
	if slices.Contains(off, "image") || slices.Contains(off, "dockerfile") {
		// Either, when empty, asks for the default image.
		return append(off, "image", "dockerfile")
	}
	return off
}

// choices are the environmentKeys that a layer gives, and not just to switch them off.
func (l *layer) choices() []string {
	v := l.values
	isOn := map[string]bool{"image": v.Image != "", "dockerfile": v.Dockerfile != "", "container": v.Container != "", "devcontainer": v.Devcontainer != nil && *v.Devcontainer}
	return slices.DeleteFunc(slices.Clone(environmentKeys), func(key string) bool { return !isOn[key] || l.origins[key] == "" })
}

// checkEnvironment allows one pair: devcontainer.json can give the variables and the commands for another's image.
func (l *layer) checkEnvironment() error {
	chosen := l.choices()
	if len(chosen) < 2 || chosen[1] == "devcontainer" && chosen[0] != "container" {
		return nil
	}
	if l.place != nil {
		return l.place.at(chosen[1], fmt.Errorf("give %s or %s, not both", chosen[0], chosen[1]))
	}
	return fmt.Errorf("give %s or %s, not both", l.origins[chosen[0]], l.origins[chosen[1]])
}
