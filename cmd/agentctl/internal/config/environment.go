package config

import (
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

// chooseEnvironment leaves the choice to the strongest layer that makes one, which is the last. Its error is that layer's own conflict.
func chooseEnvironment(layers []*layer) (_ []*layer, conflict error) {
	layers = slices.Clone(layers)
	var overruled []string
	for i, l := range slices.Backward(layers) {
		l = l.without(overruled...)
		layers[i] = l
		switch chosen := l.choices(); {
		case slices.Contains(chosen, "container"):
			overruled, conflict = slices.Concat(environmentKeys, shapingKeys), l.checkEnvironment()
		case len(chosen) > 0:
			overruled, conflict = environmentKeys, l.checkEnvironment()
		case l.origins["image"] != "" || l.origins["dockerfile"] != "":
			// Either, when empty, asks for the default image.
			overruled = append(overruled, "image", "dockerfile")
		}
		for _, key := range environmentKeys {
			// What is switched off here is no choice of a weaker layer either.
			if l.origins[key] != "" {
				overruled = append(slices.Clip(overruled), key)
			}
		}
	}
	return layers, conflict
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
