package chatlog

// node is a record of a file in which each record names the one that it follows.
type node struct{ id, parent string }

// liveBranch tells which nodes lead to the leaf. The others were rewound or branched away from.
func liveBranch(nodes []node, leaf int) []bool {
	index := make(map[string]int, len(nodes))
	for i, node := range nodes {
		index[node.id] = i
	}
	live := make([]bool, len(nodes))
	for at := leaf; at >= 0 && !live[at]; {
		live[at] = true
		if nodes[at].parent == "" {
			break
		}
		if parent, ok := index[nodes[at].parent]; ok {
			at = parent
		} else {
			at-- // The parent's line was lost, which must not lose all before it.
		}
	}
	return live
}

const deadLeftOut = "messages on branches that were left behind, left out"
